# The paper's model and recipe. These are the defaults, so nothing is listed.
