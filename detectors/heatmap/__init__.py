"""The heat-map network behind the bundled detector and fitted ones."""
