# A held-out game, which JOWA plays without planning.
games: [Pong]
eval:
  planner: greedy
