/* SPDX-License-Identifier: BSD-2-Clause */
/* Redirects the plug-in's calls to a library function, in this process alone. */
#ifndef FT_HOOK_H
#define FT_HOOK_H

#include <stdbool.h>

/* Returns false if the plug-in does not call `name`. Others' calls stay as they are. */
bool ft_hook(const char *name, void *replacement);

#endif
