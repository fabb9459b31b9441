// The standard library's containers, inlined into the user's functions.
#include <map>
#include <unistd.h>
#include <vector>

struct Mesh {
    std::vector<double> points;
    std::vector<long> cells;
    std::map<long, long> edges;

    void refine(long count) {
        for (long i = 0; i < count; i++) cells.push_back(i); // holds 256
    }
};

int main() {
    Mesh mesh;
    mesh.refine(32 << 20);
    mesh.points.resize(400 << 17); // holds 400
    for (long i = 0; i < 2 << 20; i++) mesh.edges.emplace_hint(mesh.edges.end(), i, i); // holds 128
    usleep(300000);
    return mesh.points[7] + mesh.cells[0];
}
