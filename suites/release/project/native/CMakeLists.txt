cmake_minimum_required(VERSION 3.24)
project(user_kernels LANGUAGES C CXX)

find_package(opconform REQUIRED)

# Plain C, with nothing but the header and the bridge to ONNX Runtime.
add_library(affine MODULE affine.c ${opconform_DIR}/../src/onnxruntime_bridge.cpp)
target_include_directories(affine PRIVATE ${opconform_DIR}/../include)
set_target_properties(affine PROPERTIES CXX_STANDARD 17)

opconform_add_library(positives positives.cpp)
