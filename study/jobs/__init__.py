"""One file for each kind of job, and the worker that carries jobs out."""
