# opconform_add_library(NAME SOURCE...) builds libNAME from kernel files, with the C ABI and the
# ONNX Runtime bridge in it. Where nvcc is found it builds libNAME_cuda from the same files.

set(OPCONFORM_CUDA AUTO CACHE STRING "Compile the kernels for CUDA: AUTO, ON or OFF")

if(OPCONFORM_CUDA STREQUAL "AUTO")
  include(CheckLanguage)
  check_language(CUDA)
  set(OPCONFORM_WITH_CUDA ${CMAKE_CUDA_COMPILER})
else()
  set(OPCONFORM_WITH_CUDA ${OPCONFORM_CUDA})
endif()

if(OPCONFORM_WITH_CUDA)
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    execute_process(COMMAND nvidia-smi -L RESULT_VARIABLE no_gpu OUTPUT_QUIET ERROR_QUIET)
    if(no_gpu)
      set(CMAKE_CUDA_ARCHITECTURES 75) # With PTX, which later GPUs compile on loading.
    else()
      set(CMAKE_CUDA_ARCHITECTURES native)
    endif()
  endif()
  enable_language(CUDA)
endif()
find_package(Threads REQUIRED)

# Lists the files that a library is made of beside it, so that opconform can refuse one that is
# older than they are. A change to any of them relinks it, also to a header that it does not use.
function(_opconform_list_sources name)
  cmake_path(GET CMAKE_CURRENT_FUNCTION_LIST_DIR PARENT_PATH root)
  file(GLOB_RECURSE files ${root}/include/*)
  foreach(source IN LISTS ARGN)
    cmake_path(ABSOLUTE_PATH source NORMALIZE)
    cmake_path(GET source PARENT_PATH folder)
    file(GLOB headers CONFIGURE_DEPENDS ${folder}/*.h ${folder}/*.hpp ${folder}/*.cuh)
    list(APPEND files ${source} ${headers})
  endforeach()
  list(REMOVE_DUPLICATES files)
  set_property(TARGET ${name} APPEND PROPERTY LINK_DEPENDS ${files})
  list(JOIN files "\n" lines)
  file(GENERATE OUTPUT $<TARGET_FILE:${name}>.sources CONTENT "${lines}\n")
endfunction()

function(_opconform_target name)
  cmake_path(GET CMAKE_CURRENT_FUNCTION_LIST_DIR PARENT_PATH root)
  add_library(${name} MODULE ${ARGN})
  target_include_directories(${name} PRIVATE ${root}/include)
  target_link_libraries(${name} PRIVATE Threads::Threads)
  set_target_properties(${name} PROPERTIES
    CXX_STANDARD 17 CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON
    CUDA_STANDARD 17 CUDA_VISIBILITY_PRESET hidden)
endfunction()

function(opconform_add_library name)
  cmake_path(GET CMAKE_CURRENT_FUNCTION_LIST_DIR PARENT_PATH root)
  set(sources ${ARGN} ${root}/src/abi.cpp ${root}/src/call.cpp)
  _opconform_target(${name} ${sources} ${root}/src/attributes.cpp
                    ${root}/src/onnxruntime_bridge.cpp)
  target_compile_options(${name} PRIVATE -Wall -Wextra)
  _opconform_list_sources(${name} ${sources})
  if(NOT OPCONFORM_WITH_CUDA)
    return()
  endif()

  # CMake gives a file one language, so nvcc gets each through a one-line .cu file.
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source)
    cmake_path(GET source STEM stem)
    set(wrapper ${CMAKE_CURRENT_BINARY_DIR}/${name}_cuda/${stem}.cu)
    file(CONFIGURE OUTPUT ${wrapper} CONTENT "#include \"${source}\"\n")
    list(APPEND wrappers ${wrapper})
  endforeach()
  _opconform_target(${name}_cuda ${wrappers} ${root}/src/attributes.cpp)
  _opconform_list_sources(${name}_cuda ${sources})
  target_compile_options(${name}_cuda PRIVATE
    $<$<COMPILE_LANGUAGE:CUDA>:--extended-lambda --expt-relaxed-constexpr
                               -Werror=cross-execution-space-call>)
endfunction()
