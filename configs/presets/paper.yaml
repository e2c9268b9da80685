# The paper's pretraining: mhwa-77m and its recipe, which are the defaults, on its 14 games.
games:
  - Assault
  - Atlantis
  - BeamRider
  - Carnival
  - Centipede
  - ChopperCommand
  - DemonAttack
  - NameThisGame
  - Phoenix
  - Seaquest
  - SpaceInvaders
  - StarGunner
  - TimePilot
  - Zaxxon
data:
  policy: none
eval:
  planner: beam
plan:
  beam_width: 0
