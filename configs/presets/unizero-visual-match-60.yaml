# VisualMatch at the UniZero paper's memory length.
preset: unizero-visual-match
unizero:
  memory_length: 60
train:
  updates: 2500
online:
  steps: 600000
