"""The Atari emulator, and the players that record datasets in it."""
