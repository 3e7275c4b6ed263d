"""From a frame to its detections, on either side of the network."""
