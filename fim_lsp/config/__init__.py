"""Settings, and the adapter that each workspace uses."""
