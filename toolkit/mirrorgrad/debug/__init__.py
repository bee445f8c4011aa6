"""Finding out what a program or a run is doing."""
