# A pretraining game, with the beam width that JOWA uses on it.
games: [Zaxxon]
eval:
  planner: beam
plan:
  beam_width: 4
