// Allocates and frees small objects all the time.
#include <map>
#include <string>

int main() {
    std::map<long, std::string> recent;
    for (long i = 0; i < 9'000'000; i++) {
        recent.emplace(i, std::string(40 + i % 64, 'x'));
        if (recent.size() > 500'000) recent.erase(recent.begin());
    }
}
