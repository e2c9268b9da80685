# A held-out game, which JOWA plays without planning.
games: [Robotank]
eval:
  planner: greedy
