"""What any part may use: errors, files, settings, plug-ins, seeds and progress."""
