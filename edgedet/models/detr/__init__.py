"""SA-DETR, and RT-DETR when its three contributions are switched off."""
