"""What every layer uses: errors, settings, files, devices and text."""
