# A held-out game, which JOWA plays without planning.
games: [YarsRevenge]
eval:
  planner: greedy
