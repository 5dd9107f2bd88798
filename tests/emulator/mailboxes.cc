/* Bulk copies, and the mbarriers that count their bytes.  */

#include <cstring>
#include <map>
#include <vector>

#include "instructions.h"

namespace emulator
{
namespace
{

struct Copy
{
  char *to;
  const void *from;
  uint32_t bytes;
};

struct Mailbox
{
  uint32_t parity; /* of the round that is under way */
  bool announced;
  int64_t missing_bytes;
  std::vector<Copy> copies;
};

std::map<uint32_t, Mailbox> mailboxes;

Mailbox &
find (uint32_t address)
{
  auto found = mailboxes.find (address);
  if (found == mailboxes.end ())
    fault ("a mailbox is used before it is opened");
  return found->second;
}

}

void
open_mailbox (uint32_t address)
{
  if (mailboxes[address].announced)
    fault ("a bulk copy was never waited for");
  mailboxes[address] = {};
}

void
announce_bytes (uint32_t address, uint32_t bytes)
{
  Mailbox &mailbox = find (address);
  if (mailbox.announced)
    fault ("a mailbox's round is announced before the last has been seen");
  mailbox.announced = true;
  mailbox.missing_bytes += bytes;
}

void
copy_bulk (uint32_t to, const void *from, uint32_t bytes, uint32_t address)
{
  if ((to | reinterpret_cast<uintptr_t> (from) | bytes) % 16 != 0)
    fault ("a bulk copy is not aligned");
  Mailbox &mailbox = find (address);
  mailbox.missing_bytes -= bytes;
  mailbox.copies.push_back ({ shared_bytes_at (to, bytes), from, bytes });
  std::memset (mailbox.copies.back ().to, 0xff, bytes);
}

void
await_mailbox (uint32_t address, uint32_t parity)
{
  Mailbox &mailbox = find (address);
  if (mailbox.parity != parity)
    return;
  if (!mailbox.announced || mailbox.missing_bytes != 0)
    fault ("a mailbox is awaited before its copies have all been started");
  for (const Copy &copy : mailbox.copies)
    std::memcpy (copy.to, copy.from, copy.bytes);
  mailbox = { parity ^ 1, false, 0, {} };
}

}
