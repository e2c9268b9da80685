# The UniZero paper's four games in one model, with heads for each and 100,000 steps of each.
preset: unizero
games: [Pong, MsPacman, Seaquest, Boxing]
unizero:
  norm: ln
train:
  batch_size: 128
