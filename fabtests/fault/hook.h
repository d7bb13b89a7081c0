/* SPDX-License-Identifier: BSD-2-Clause */
/* Redirects the plug-in's calls to a library function, in this process alone. */
#ifndef FAULT_HOOK_H
#define FAULT_HOOK_H

#include <stdbool.h>

/* Returns false if the plug-in does not call `name`. Others' calls stay as they are. */
bool fault_hook(const char *name, void *replacement);

#endif
