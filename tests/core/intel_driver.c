/* Stands in for Intel's GPU driver, by its file's name.  */

#include <signal.h>
#include <stdlib.h>

static void
move_page (int number)
{
  _Exit (number);
}

__attribute__ ((visibility ("default"))) void start_driver (void);

void
start_driver (void)
{
  signal (SIGSEGV, move_page);
  signal (SIGUSR1, move_page);
}
