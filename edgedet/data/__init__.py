"""Images and labelled sets. Imports nothing from the rest of the package but its errors."""
