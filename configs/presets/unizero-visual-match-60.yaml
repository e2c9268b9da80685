# VisualMatch at the UniZero paper's memory length and budget.
preset: unizero-visual-match
unizero:
  memory_length: 60
train:
  updates: 20000
online:
  steps: 1000000
