# A pretraining game, with the beam width that JOWA uses on it.
games: [NameThisGame]
eval:
  planner: beam
plan:
  beam_width: 2
