"""`unizero_mhwa`: UniZero's online algorithm, on MHWA's backbone, cache and tree driver."""
