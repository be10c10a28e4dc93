/* A library's functions are listed once, as F(result, name, parameters), and looked up at run time. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define FUNCTION_POINTER(result, name, parameters) result(*name) parameters;
#define FUNCTION_NAME(result, name, parameters) #name " "
