"""AutoGraph: rewrites Python control flow so that it can follow tensors."""
