"""What both whole-model checks use: checkpoints, the comparison with transformers, and operators in torch."""
