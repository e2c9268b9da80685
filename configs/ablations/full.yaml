# The model as it is: the reference of a sweep.
