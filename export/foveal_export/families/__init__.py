"""One module for each model family. Each turns a source model into a `Checkpoint`."""
