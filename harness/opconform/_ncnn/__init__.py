"""What needs ncnn itself. Only a worker imports these modules."""
