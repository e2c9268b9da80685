# A held-out game, which JOWA plays without planning.
games: [Gravitar]
eval:
  planner: greedy
