"""From any MODEL to an engine folder: export, build, verify and cache."""
