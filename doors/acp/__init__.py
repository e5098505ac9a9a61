"""`pinfold acp`: the Agent Client Protocol, for editors. A thread is a label, and each of its turns is a job."""
