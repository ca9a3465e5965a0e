cmake_minimum_required(VERSION 3.21)
set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "The default optimises with -O2")
project(vibration_monitor C)

set(MODEL_DIR "${PROJECT_SOURCE_DIR}/../../out" CACHE PATH "Where onnx2c-edge wrote the model")
add_subdirectory("${MODEL_DIR}" model)

add_executable(monitor main.c)
target_link_libraries(monitor PRIVATE vibration)

if(CMAKE_CROSSCOMPILING)
    include(qemu.cmake)
    target_link_libraries(monitor PRIVATE board)

    # The model once more, with its timing hooks. Build it with --target timing.
    add_executable(timing EXCLUDE_FROM_ALL timing.c cycles_cortex_m.c "${MODEL_DIR}/vibration.c")
    target_compile_definitions(timing PRIVATE VIBRATION_LAYER_HOOKS)
    target_include_directories(timing PRIVATE "${MODEL_DIR}")
    target_link_libraries(timing PRIVATE board)
else()
    target_sources(monitor PRIVATE console_pc.c)
endif()
