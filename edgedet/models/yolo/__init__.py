"""CEL-YOLO, and YOLO11 when its three contributions are switched off."""
