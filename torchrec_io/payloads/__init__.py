"""What a record holds: Example, MXNet image, SageMaker and TensorProto."""
