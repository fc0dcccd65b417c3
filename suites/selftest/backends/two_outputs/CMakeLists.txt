cmake_minimum_required(VERSION 3.24)
project(powers LANGUAGES CXX)

find_package(opconform REQUIRED)
opconform_add_library(powers powers.cpp)
