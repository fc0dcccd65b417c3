cmake_minimum_required(VERSION 3.24)
project(leaky_gate LANGUAGES CXX)

find_package(opconform REQUIRED)
opconform_add_library(leaky_gate leaky_gate.cpp)
