cmake_minimum_required(VERSION 3.21)
set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "The default optimises with -O2")
project(vibration_monitor C)

set(MODEL_DIR "${PROJECT_SOURCE_DIR}/../../out" CACHE PATH "Where onnx2c-edge wrote the model")
add_subdirectory("${MODEL_DIR}" model)

add_executable(monitor main.c)
target_link_libraries(monitor PRIVATE vibration)

if(CMAKE_CROSSCOMPILING)
    # Start-up code and memory map of QEMU's mps2-an386. A real board brings its own.
    set(EMULATION "${PROJECT_SOURCE_DIR}/../../boards/emulation")
    target_sources(monitor PRIVATE
        console_qemu.c "${EMULATION}/startup.c" "${EMULATION}/cortex_m.c" "${EMULATION}/timer_mps.c")
    target_compile_definitions(monitor PRIVATE TIMER_BASE=0x40028000 TIMER_HZ=25000000)
    target_include_directories(monitor PRIVATE "${EMULATION}")
    target_link_directories(monitor PRIVATE "${EMULATION}")
    target_link_options(monitor PRIVATE -nostartfiles "-T${EMULATION}/mps2.ld")
else()
    target_sources(monitor PRIVATE console_pc.c)
endif()
