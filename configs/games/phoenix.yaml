# A pretraining game, with the beam width that JOWA uses on it.
games: [Phoenix]
eval:
  planner: beam
plan:
  beam_width: 2
