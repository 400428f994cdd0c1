"""What detectors share: inputs, weight files, sessions, and boxes from maps."""
