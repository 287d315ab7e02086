"""What is learnt from other libraries: ranks, and who iterates a stream."""
