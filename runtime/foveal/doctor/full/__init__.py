"""`foveal doctor --full`: every back end and decoder of this machine, taken through the real job."""
