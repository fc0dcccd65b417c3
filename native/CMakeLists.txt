cmake_minimum_required(VERSION 3.24)
project(opconform LANGUAGES CXX)

include(cmake/opconformConfig.cmake)

file(GLOB kernels CONFIGURE_DEPENDS ops/*.cpp)
opconform_add_library(opconform_ops ${kernels})

install(TARGETS opconform_ops LIBRARY DESTINATION ops_ref/lib)
if(TARGET opconform_ops_cuda)
  install(TARGETS opconform_ops_cuda LIBRARY DESTINATION ops_ref/lib)
endif()
install(DIRECTORY cmake include src DESTINATION opconform/native)
if(SKBUILD_STATE STREQUAL "editable")
  install(FILES $<TARGET_FILE:opconform_ops>.sources DESTINATION ops_ref/lib)
else()
  install(DIRECTORY ../golden DESTINATION ops_ref)
endif()
