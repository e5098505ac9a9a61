"""Records a run as it goes, and resumes it from those records."""
