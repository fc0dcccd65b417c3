cmake_minimum_required(VERSION 3.24)
project(user_kernels LANGUAGES C CXX)

# As the release would have built it: with its header, and its bridge to ONNX Runtime.
add_library(affine MODULE affine.c abi_1/onnxruntime_bridge.cpp)
target_include_directories(affine PRIVATE abi_1)
set_target_properties(affine PROPERTIES CXX_STANDARD 17)

find_package(opconform REQUIRED)
opconform_add_library(positives positives.cpp)
