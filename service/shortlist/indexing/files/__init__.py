"""Files: their records, who may read them, and how their passages are replaced."""
