"""Work on files: the plan, the job for one file, and running it over many. torch is imported only with a model."""
