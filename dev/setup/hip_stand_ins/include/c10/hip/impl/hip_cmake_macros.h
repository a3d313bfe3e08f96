// torch's ROCm build generates this header, and its CPU build does not.
#pragma once
