# A held-out game, which JOWA plays without planning.
games: [MsPacman]
eval:
  planner: greedy
