# A pretraining game, with the beam width that JOWA uses on it.
games: [ChopperCommand]
eval:
  planner: beam
plan:
  beam_width: 4
