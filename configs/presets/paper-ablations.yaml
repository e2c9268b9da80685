# The model and the six games of the paper's ablations.
preset: mhwa-44m
games: [Assault, Carnival, Centipede, NameThisGame, Phoenix, SpaceInvaders]
data:
  policy: none
eval:
  planner: beam
plan:
  beam_width: 0
